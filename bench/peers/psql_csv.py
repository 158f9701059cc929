# What the PostgreSQL peers share: psql's CSV COPY as a stream of batches, and the place to write to.
import os
import subprocess

import pyarrow.csv
import pyarrow.fs


def read(psql, url, select):
    copy = f"COPY ({select}) TO STDOUT (FORMAT csv, HEADER)"
    source = subprocess.Popen([psql, "-c", copy, url], stdout=subprocess.PIPE)
    return pyarrow.csv.open_csv(source.stdout, pyarrow.csv.ReadOptions(block_size=4 << 20))


def place(out):
    if not out.startswith("s3://"):
        return pyarrow.fs.LocalFileSystem(), out
    # the test server refuses the checksums that the SDK adds by default
    os.environ["AWS_REQUEST_CHECKSUM_CALCULATION"] = "when_required"
    endpoint = os.environ["AWS_ENDPOINT_URL_S3"]
    return pyarrow.fs.S3FileSystem(endpoint_override=endpoint, region="us-east-1", allow_delayed_open=True), out[5:]
