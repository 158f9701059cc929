# psql's CSV COPY, piped into pyarrow's streaming reader and writer.
import sys

import pyarrow.parquet

sys.dont_write_bytecode = True
from psql_csv import place, read

psql, url, *tables, out = sys.argv[1:]
store, folder = place(out)
for table in tables:
    reader = read(psql, url, f"SELECT * FROM {table}")
    with pyarrow.parquet.ParquetWriter(f"{folder}/{table}.parquet", reader.schema, store, compression="snappy") as writer:
        for batch in reader:
            writer.write_batch(batch)
