"""These are the forms in which a URI can hold a secret, and a way to make random secrets."""

import random
import string
from urllib.parse import quote

SERVER_FORMS = [
    "http://user:{secret}@{place}",
    "http://{secret}@{place}",
    "http://{secret}:{secret}@{place}/",
    "http://{place}/?sv=2024&sig={secret}",
    "http://{place}?{secret}",
    "http://{place}#{secret}",
    "http://{place}/;jsessionid={secret}",
]
DATABASE_FORMS = [
    "postgresql+psycopg2://user:{secret}@{place}/db",
    "postgresql+psycopg2://{secret}@{place}/db",
    "postgresql+psycopg2://{place}/db?user=user&password={secret}",
    "postgresql+psycopg2://{place}/db?user={secret}",
    "postgresql+psycopg2://user@{place}/db?sslmode=disable&sslpassword={secret}",
    "postgresql+psycopg2://user@{place}/db?{secret}=1",
    "postgresql+psycopg2://{place}/db#{secret}",
    "postgresql+psycopg2://{place}/db;password={secret}",
]
UNOPENED_FORMS = [
    "mssql+nodriver://{place}/?odbc_connect=Driver%3DSQL%3BPwd%3D{secret}",
    "mysql+nodriver://user:{secret}@{place}/db",
    "sqlite+nodriver://:{secret}@/secret.db",
    "oracle+no_driver://user:{secret}@{place}/db",
    "postgresql+nodriver:/user:{secret}@{place}/db",
    "postgresql+nodriver://user:{secret}@{place}:port/db",
    '"postgresql+nodriver://user:{secret}@{place}/db"',
    "unknown://user:{secret}@{place}/path?token={secret}",
    "unknown:http://user:{secret}@{place}",
    "user:{secret}@{place}",
    "{secret}@{place}",
    "//user:{secret}@{place}",
    "host=127.0.0.1 password={secret}",
]
"""No library connects with one of these, because each is malformed or names no real driver."""
JOINTS = ["", "/", "@", "#", "?", ":", "%", "%40", "%zz", "&", "=", ";", " ", "[", "]", "\\", "é"]


def random_secret(rng: random.Random, joints, escaped):
    """Return a secret as it is written in a URI, and the pieces of it that must never show."""
    alphabet = string.ascii_letters + string.digits
    pieces = ["".join(rng.choices(alphabet, k=10)) for _ in range(len(joints) + 1)]
    secret = "".join(piece + joint for piece, joint in zip(pieces, [*joints, ""], strict=True))
    return (quote(secret, safe="") if escaped else secret), pieces


def found_in(text, pieces):
    """Return the pieces of a secret that the text has, in any case."""
    lowered = text.lower()
    return [piece for piece in pieces if piece.lower() in lowered]
