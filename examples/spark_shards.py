"""Runs the shards of a backfill as Spark tasks. Every executor needs export-parquet on its PATH.

Usage: spark-submit spark_shards.py SHARDS INPUT... -o OUTPUT --run-id NAME
"""
import subprocess
import sys

from pyspark.sql import SparkSession

shards, arguments = int(sys.argv[1]), sys.argv[2:]


def export(shard):
    subprocess.run(["export-parquet", *arguments, "--shard", f"{shard}/{shards}"], check=True)


SparkSession.builder.getOrCreate().sparkContext.parallelize(range(shards), shards).foreach(export)
