"""Takes orders and lists them. The worker hears of each new order through PostgreSQL."""

import os

import psycopg
from psycopg.rows import dict_row
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.routing import Route

DATABASE_URL = os.environ["DATABASE_URL"]


async def health(_: Request) -> JSONResponse:
    return JSONResponse({"status": "open"})


async def list_orders(_: Request) -> JSONResponse:
    async with await psycopg.AsyncConnection.connect(DATABASE_URL, row_factory=dict_row) as db:
        orders = await db.execute("SELECT * FROM orders ORDER BY id")
        return JSONResponse(await orders.fetchall())


async def place_order(request: Request) -> JSONResponse:
    try:
        item = str((await request.json())["item"])
    except (KeyError, TypeError, ValueError):
        return JSONResponse({"error": 'Send an order such as {"item": "tea"}.'}, 400)
    async with await psycopg.AsyncConnection.connect(DATABASE_URL, row_factory=dict_row) as db:
        order = await db.execute("INSERT INTO orders (item) VALUES (%s) RETURNING *", [item])
        await db.execute("NOTIFY orders")
        return JSONResponse(await order.fetchone(), 201)


app = Starlette(
    routes=[
        Route("/api/health", health),
        Route("/api/orders", list_orders),
        Route("/api/orders", place_order, methods=["POST"]),
    ]
)
