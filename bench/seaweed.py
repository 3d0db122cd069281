"""A real S3 server on loopback: SeaweedFS, whose `weed` must be on PATH."""

import json
import socket
import subprocess
import time
from contextlib import ExitStack
from pathlib import Path

from pyarrow.fs import AwsStandardS3RetryStrategy, S3FileSystem

BUCKET, KEY_ID, READER_ID, SECRET = "bucket", "made-up-id", "made-up-reader", "made-up-secret"
_PORTS = [
    f"{part}.port{kind}" for part in ("s3", "master", "volume", "filer") for kind in ("", ".grpc")
]


class Seaweed:
    """Put `environment` in os.environ before `start`: it keeps every client on this machine."""

    def __init__(self, folder: Path) -> None:
        with ExitStack() as stack:
            free = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in _PORTS]
            ports = [one.getsockname()[1] for one in free]
        self.endpoint, self._folder = f"http://127.0.0.1:{ports[0]}", folder
        self.environment = {
            "AWS_ENDPOINT_URL_S3": self.endpoint,
            "AWS_ENDPOINT_URL": self.endpoint,
            "AWS_ACCESS_KEY_ID": KEY_ID,
            "AWS_SECRET_ACCESS_KEY": SECRET,
            "AWS_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
        }
        keys = [{"accessKey": KEY_ID, "secretKey": SECRET}]
        user = {"name": "user", "credentials": keys, "actions": ["Admin", "Read", "Write", "List"]}
        keys = [{"accessKey": READER_ID, "secretKey": SECRET}]
        reader = {"name": "reader", "credentials": keys, "actions": ["Read", "List"]}
        (folder / "s3.json").write_text(json.dumps({"identities": [user, reader]}))
        self._command = [
            *("weed", "server", "-s3", "-s3.config=s3.json", "-dir=.", "-master.peers=none"),
            *("-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false"),
            *("-s3.port.iceberg=0", "-s3.localSocket=s3.sock", "-filer.localSocket=filer.sock"),
            *("-volume.max=100", "-volume.minFreeSpace=0", "-master.volumeSizeLimitMB=1024"),
            *(f"-{name}={port}" for name, port in zip(_PORTS, ports, strict=True)),
        ]

    def start(self, seconds: float = 90) -> None:
        with (self._folder / "log").open("ab") as log:
            self.process = subprocess.Popen(self._command, cwd=self._folder, stdout=log, stderr=log)
        self.files = S3FileSystem(
            endpoint_override=self.endpoint,
            region="us-east-1",
            allow_bucket_creation=True,
            retry_strategy=AwsStandardS3RetryStrategy(max_attempts=1),
        )
        deadline = time.monotonic() + seconds
        while True:
            try:
                self.files.create_dir(BUCKET)
                with self.files.open_output_stream(f"{BUCKET}/ready") as file:
                    file.write(b"ready")
                return
            except OSError:
                if self.process.poll() is not None or time.monotonic() > deadline:
                    self.stop()
                    raise
                time.sleep(0.2)

    def stop(self) -> None:
        self.process.kill()
        self.process.wait()
