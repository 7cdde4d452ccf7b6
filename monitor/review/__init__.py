"""What people enter about runs: decisions and accepted paths."""
