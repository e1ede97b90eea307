"""A real S3 server on loopback: SeaweedFS if `weed` is on the path, and otherwise moto's."""

import json
import os
import shutil
import socket
import subprocess
import sys
import time
import uuid
from contextlib import ExitStack, contextmanager


def free_ports(count):
    with ExitStack() as stack:
        sockets = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [held.getsockname()[1] for held in sockets]


def seaweed_command(folder, port, key, secret):
    identity = {"name": "test", "credentials": [{"accessKey": key, "secretKey": secret}]}
    identity["actions"] = ["Admin", "Read", "Write", "List"]
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    names = [
        f"{part}.port{grpc}" for part in ("master", "volume", "filer") for grpc in ("", ".grpc")
    ]
    ports = dict(zip([*names, "s3.port.grpc"], free_ports(7), strict=True))
    return [
        *("weed", "server", "-s3", f"-dir={folder}", "-ip=127.0.0.1", "-ip.bind=127.0.0.1"),
        *(f"-s3.port={port}", f"-s3.config={folder / 's3.json'}", "-s3.port.iceberg=0"),
        *("-master.telemetry=false", "-master.volumeSizeLimitMB=64", "-volume.max=32"),
        *(f"-{name}={number}" for name, number in ports.items()),
    ]


@contextmanager
def s3_server(folder):
    """Gives a bucket's URL, and the environment variables with which a process reaches it."""
    import s3fs

    folder.mkdir(parents=True)
    (port,), key, secret = free_ports(1), "test", uuid.uuid4().hex
    endpoint = f"http://127.0.0.1:{port}"
    environment = {
        "AWS_ACCESS_KEY_ID": key,
        "AWS_SECRET_ACCESS_KEY": secret,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "FSSPEC_S3_ENDPOINT_URL": endpoint,
        # fsspec reads its variable only on import. Without this one, a client would try Amazon.
        "AWS_ENDPOINT_URL": endpoint,
    }
    command = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)]
    if shutil.which("weed"):
        command = seaweed_command(folder, port, key, secret)
    with (folder / "log").open("w") as log:
        server = subprocess.Popen(
            command, stdout=log, stderr=log, cwd=folder, env=os.environ | environment
        )
    try:
        client = s3fs.S3FileSystem(key=key, secret=secret, endpoint_url=endpoint)
        for _ in range(90):
            assert server.poll() is None, (folder / "log").read_text()
            try:
                socket.create_connection(("127.0.0.1", port)).close()
                client.makedirs("runs", exist_ok=True)
                client.pipe_file("runs/ready", b"yes")
                break
            except OSError:
                time.sleep(1)
        else:
            raise TimeoutError((folder / "log").read_text())
        yield "s3://runs", environment
    finally:
        server.kill()
        server.wait()
