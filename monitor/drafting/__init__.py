"""Drafts rules from an agent's runs and instructions, and tries each on runs that it was not written from."""
