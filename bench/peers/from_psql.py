# psql's CSV COPY, piped into pyarrow's streaming reader and writer.
import subprocess
import sys

import pyarrow.csv
import pyarrow.parquet

psql, url, *tables, out = sys.argv[1:]
for table in tables:
    copy = f"COPY (SELECT * FROM {table}) TO STDOUT (FORMAT csv, HEADER)"
    with subprocess.Popen([psql, "-c", copy, url], stdout=subprocess.PIPE) as source:
        reader = pyarrow.csv.open_csv(source.stdout, pyarrow.csv.ReadOptions(block_size=4 << 20))
        with pyarrow.parquet.ParquetWriter(f"{out}/{table}.parquet", reader.schema, compression="snappy") as writer:
            for batch in reader:
                writer.write_batch(batch)
