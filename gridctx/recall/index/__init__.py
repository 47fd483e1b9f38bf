"""The index: one set of tables and statements, in SQLite or in Postgres. All of it can be made again from the store."""
