# psql's CSV COPY, piped into pyarrow's dataset writer, which makes a folder for each day.
import sys

import pyarrow.dataset

sys.dont_write_bytecode = True
from psql_csv import place, read

psql, url, out = sys.argv[1:]
store, folder = place(out)
reader = read(psql, url, "SELECT *, created_at::date AS day FROM t")
pyarrow.dataset.write_dataset(
    reader,
    folder,
    filesystem=store,
    format="parquet",
    partitioning=["day"],
    partitioning_flavor="hive",
    create_dir=not out.startswith("s3://"),
)
