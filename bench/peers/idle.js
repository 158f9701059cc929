// The least that a command built on oclif and DuckDB has to do.
import '@oclif/core'
import '@duckdb/node-api'
