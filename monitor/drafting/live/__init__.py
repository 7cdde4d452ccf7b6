"""Drafts and tries rules on the runs in history."""
