# pyarrow's JSON reader, which holds the whole input in memory.
import sys

import pyarrow.json
import pyarrow.parquet

source, out = sys.argv[1:]
pyarrow.parquet.write_table(pyarrow.json.read_json(source), f"{out}/out.parquet", compression="zstd")
