"""Alembic runs this file. `monitor.history.sql` hands it a connection that holds the lock on migrating."""

from alembic import context

context.configure(connection=context.config.attributes["connection"])
context.run_migrations()
