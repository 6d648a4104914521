"""These tests check which parts of a URI are public."""

import copy
import itertools
import pickle
import random

import pytest
from uri_forms import DATABASE_FORMS, JOINTS, SERVER_FORMS, UNOPENED_FORMS, found_in, random_secret

from proxy_audit.console import command
from proxy_audit.uris import PrivateUri, is_incomplete, is_well_formed, look_alike, public_uri


@pytest.mark.parametrize("form", [*SERVER_FORMS, *DATABASE_FORMS, *UNOPENED_FORMS])
def test_no_pair_of_special_characters_moves_a_secret_into_the_public_form(form):
    rng = random.Random(form)
    for joints in itertools.product(JOINTS, repeat=2):
        for escaped, place in [(False, "db.test"), (False, "db.test:5432"), (True, "[::1]:80")]:
            secret, pieces = random_secret(rng, joints, escaped)
            uri = form.format(secret=secret, place=place)
            public = public_uri(uri)
            assert not found_in(public, pieces), uri
            assert public_uri(public) == public, uri


@pytest.mark.parametrize(
    ("uri", "public"),
    [
        ("https://me:p@ss@host:8080/mlflow", "https://host:8080/mlflow"),
        ("postgresql://me:a/b@host:5432/db", "postgresql://***@host:5432/db"),
        (
            "postgresql://host/db?password=x&sslmode=require",
            "postgresql://***@host/db?sslmode=require",
        ),
        ("postgresql://me@/db?host=/run/pg", "postgresql://***@/db?host=%2Frun%2Fpg"),
        ("postgresql://me:p@ss@host/db", "postgresql://***"),
        ("sqlite:////data/me/mlflow.db?timeout=9", "sqlite:////data/me/mlflow.db"),
        ("wasbs://box@shop.blob.test/runs?sig=x", "wasbs://box@shop.blob.test/runs"),
        ("ftp://me:x@host/runs", "ftp://host/runs"),
    ],
)
def test_the_public_form_still_says_where_the_store_is(uri, public):
    assert public_uri(uri) == public
    assert is_incomplete(public) is ("***" in public)


@pytest.mark.parametrize(
    "uri",
    [
        "databricks",
        "databricks://scope:prefix",
        "uc:http://host:8080",
        "arn:aws:sagemaker:us-east-1:1:mlflow-tracking-server/ours",
        "file:///data/my%20runs",
        "/home/me@corp/lr=0.1/mlruns",
        "C:\\runs",
        "mlruns",
        "postgresql://host/db",
        "http://[::1]:5000/",
    ],
)
def test_a_uri_without_a_secret_is_unchanged(uri):
    assert public_uri(uri) == uri and is_well_formed(uri)


def test_stores_differ_by_any_public_part_and_not_by_their_login():
    places = ["a/db", "b/db", "a:1/db", "a/other", "/db?host=/x", "/db?host=/y"]
    for one, other in itertools.product(places, repeat=2):
        assert look_alike(f"postgresql://me:x@{one}", f"postgresql://{other}") is (one == other)


def test_a_private_uri_survives_a_copy_but_not_a_pickle_or_a_repr():
    uri = PrivateUri("postgresql://me:secret@host/db")
    assert copy.deepcopy(uri) == copy.copy(uri) == "postgresql://me:secret@host/db"
    assert pickle.loads(pickle.dumps(uri)) == "postgresql://***@host/db"
    assert repr(uri) == "'postgresql://***@host/db'"


def test_a_suggested_command_has_only_the_public_form():
    line = command("proxy-audit", "gate", "a=b", "--tracking-uri", "http://me:secret@host")
    assert line.split()[-3:] == ["a=b", "--tracking-uri", "http://host"]
