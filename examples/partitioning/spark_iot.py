"""Aggregate IoT logs in Spark, reading each chunk of the collection as a Spark partition.

shardlab scenario iot
MONGODB_URI=$(shardlab uri) python examples/partitioning/spark_iot.py iot.by_device_hash
"""

import os
import sys

from pyspark.sql import SparkSession
from pyspark.sql import functions as sql

from shardlab.partitioning.spark import register


def busiest_devices(spark, uri, collection):
    register(spark)
    logs = spark.read.format("shardlab").load(uri=uri, collection=collection, partitioner="sharded")
    return (
        logs.groupBy("deviceId")
        .agg(
            sql.count("*").alias("logs"),
            sql.min("timestamp").alias("first"),
            sql.max("timestamp").alias("last"),
        )
        .orderBy(sql.desc("logs"), "deviceId")
    )


def main(collection="iot.by_device_hash"):
    os.environ.setdefault("PYSPARK_PYTHON", sys.executable)  # Spark's workers need shardlab too.
    spark = SparkSession.builder.appName("iot-logs").getOrCreate()
    busiest_devices(spark, os.environ["MONGODB_URI"], collection).show(10)


if __name__ == "__main__":
    main(*sys.argv[1:])
