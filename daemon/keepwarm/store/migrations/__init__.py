"""Brings an older store up to date. Importing this loads SQLAlchemy and Alembic, so it is done on need."""

from pathlib import Path

from alembic import command
from alembic.config import Config
from sqlalchemy import URL, NullPool, create_engine


def upgrade(path: str) -> None:
    """Run every pending migration in one transaction, so that a kill leaves the old format whole."""
    engine = create_engine(URL.create("sqlite", database=path), poolclass=NullPool)
    with engine.begin() as connection:
        # The sqlite3 module would open no transaction for a CREATE or an ALTER.
        connection.exec_driver_sql("BEGIN IMMEDIATE")
        config = Config(attributes={"connection": connection})
        config.set_main_option("script_location", str(Path(__file__).parent).replace("%", "%%"))
        command.upgrade(config, "head")
