"""Alembic's entry point. `upgrade` supplies the connection, with its transaction already open."""

from alembic import context

context.configure(connection=context.config.attributes["connection"], render_as_batch=True)
context.run_migrations()
