import logging

import pytest

from mbrl import redaction
from mbrl.redaction import MARK, redacted


@pytest.mark.parametrize(
    "text",
    [
        "postgres://lab:{}@db/x",
        "redis://:{}@db:6379/0",
        "jdbc:mysql://me@lab.org:{}@db:3306/x",
        "https://{}@git.example/repo.git",
        "lab:{}@tcp(db:3306)/x",
        "https://rig/api?unit=3&access_token={}&mode=fast",
        "https://rig/blob?sv=1&sig={}",
        "https://rig/x?X-Amz-Signature={}",
        "wss://rig/x?key={}",
        "host=db password={} dbname=x",
        "host=db password='{} too' dbname=x",
        "Server=db;Uid=lab;Pwd={};",
        '{{"user": "lab", "apiKey": "{}"}}',
        "rig --password {} --fast",
        "RIG_TOKEN={} ./start",
        "Authorization: Basic {}",
        "Bearer {}",
    ],
)
def test_a_secret_inside_a_text_goes_and_the_rest_stays(text):
    expected = text.format(MARK).replace(" too", "")
    assert redacted(text.format("hunter2")) == expected == redacted(expected)
    assert list(redaction.missing({"whole": text.format("hunter2"), "lost": expected})) == ["lost"]


@pytest.mark.parametrize("password", ["p@ss", "a/b#c?d", "x:y", "it's", "%40%2F", "1234", "a b"])
def test_a_password_in_a_url_may_hold_any_sign(password):
    assert redacted(f"postgres://lab:{password}@db/x") == f"postgres://lab:{MARK}@db/x"


KEYS = (
    "password PASSWD db_pass pass pwd token hf_token accessToken secret client_secret api_key "
    "apiKey X-Api-Key aws_secret_access_key private_key Authorization credentials auth "
    "password_prod secret_value"
)


@pytest.mark.parametrize("key", KEYS.split())
def test_the_value_of_a_secret_key_goes_at_any_depth(key):
    def settings(*values):
        wrappers = [{"kwargs": {key: values[0], "gain": 2}}]
        return {"env": {"wrappers": wrappers}, f"a.{key}": values[1], f"b.{key}.c": [values[2]]}

    given = settings("hunter2", 271828, "x")
    assert redacted(given) == settings(MARK, MARK, MARK)
    assert given == settings("hunter2", 271828, "x")
    missing = [f"env.wrappers.0.kwargs.{key}", f"a.{key}", f"b.{key}.c.0"]
    assert list(redaction.missing(redacted(given))) == missing


def test_a_url_as_a_key_or_a_path_and_a_well_known_token_under_any_key():
    given = {"redis://:hunter2@db": 1, "data": "https:/lab:hunter2@db", "key": "ghp_" + "a1" * 18}
    assert redacted(given) == {
        f"redis://:{MARK}@db": 1,
        "data": f"https:/lab:{MARK}@db",
        "key": MARK,
    }


def test_the_word_after_a_secret_flag_goes():
    assert redacted(["rig", "--token", "abc", "-v"]) == ["rig", "--token", MARK, "-v"]


def test_ordinary_settings_stay():
    settings = {
        "max_tokens": 4096, "pad_token": 0, "use_token": True, "password": None, "key": "pixels",
        "obs_key": "state", "filter_keys": ["a"], "low_pass": "butter", "tokenizer": "bpe",
        "secret_scale": 0.25, "password_file": "~/.pw", "author": "Ann", "id": "myenv:Rig-v0",
        "url": "http://rig:8080/users/@me?mode=fast", "sync": "sftp://ann@host:22/runs",
        "path": "gymnasium.wrappers:TimeLimit", "file": "C:\\logs\\a.csv", "hidden": (8, 8),
        "data": f"logs/{MARK}.csv",
    }  # fmt: skip
    assert redacted(settings) == settings and not list(redaction.missing(settings))


def test_a_remembered_secret_is_masked_in_any_message(caplog):
    redaction.remember({"url": "postgres://lab:tr0ub%40dor@db/x", "token": "fuse"})
    logging.getLogger("mbrl").warning("%s and fuse were refused", "tr0ub@dor")
    assert caplog.messages == [f"{MARK} and {MARK} were refused"]
