#!/bin/sh
# Compiles src into dist, installing the dependencies first on a fresh clone.
set -e
cd "$(dirname "$0")/.."
[ -x node_modules/.bin/tsc ] || npm ci --include=dev --ignore-scripts
rm -rf dist
node_modules/.bin/tsc
