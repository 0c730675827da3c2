"""Packs the orders that are waiting, and then each new one."""

import os

import psycopg

DATABASE_URL = os.environ["DATABASE_URL"]


def pack_orders() -> None:
    with psycopg.connect(DATABASE_URL) as db:
        packed = db.execute("UPDATE orders SET packed = true WHERE NOT packed RETURNING id, item")
        for number, item in packed:
            print(f"Packed order {number}: {item}")


with psycopg.connect(DATABASE_URL, autocommit=True) as listener:
    listener.execute("LISTEN orders")
    pack_orders()
    print("Waiting for orders")
    for _ in listener.notifies():
        pack_orders()
