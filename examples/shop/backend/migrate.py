"""Applies the files in db/migrations that the database has not had yet, in one transaction."""

import os
from pathlib import Path

import psycopg

with psycopg.connect(os.environ["DATABASE_URL"]) as db:
    db.execute("CREATE TABLE IF NOT EXISTS migrations (name text PRIMARY KEY)")
    applied = {name for (name,) in db.execute("SELECT name FROM migrations")}
    for migration in sorted(Path("db/migrations").glob("*.sql")):
        if migration.name not in applied:
            print(f"Applying {migration.name}")
            db.execute(migration.read_bytes())
            db.execute("INSERT INTO migrations VALUES (%s)", [migration.name])
