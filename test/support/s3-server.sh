#!/usr/bin/env bash
# Runs a throw-away S3 server (Ceph RGW, in memory) on loopback until it is stopped, and prints "ready" when it answers.
# Usage: s3-server.sh PORT MONITOR_PORT. The keys are test / testsecret.
set -euo pipefail
port=$1
monitor=$2
dir=$(mktemp -d)
fsid=$(cat /proc/sys/kernel/random/uuid)
pids=()
trap 'kill -9 "${pids[@]}" 2>/dev/null; rm -rf "$dir"' EXIT
trap exit INT TERM
export CEPH_CONF=$dir/ceph.conf
cat >"$CEPH_CONF" <<CONF
[global]
fsid = $fsid
mon host = v2:127.0.0.1:$monitor
public addr = 127.0.0.1
cluster addr = 127.0.0.1
auth cluster required = none
auth service required = none
auth client required = none
auth allow insecure global id reclaim = false
ms bind msgr1 = false
ms mon client mode = crc
run dir = $dir
log file = $dir/\$name.log
mon cluster log file = $dir/cluster.log
crash dir = $dir
mon data = $dir/mon
mon data avail crit = 0
osd data = $dir/osd
osd objectstore = memstore
memstore device bytes = 8589934592
osd pool default size = 1
osd pool default pg num = 1
osd pool default pgp num = 1
osd crush chooseleaf type = 0
rgw data = $dir
# without tcp_nodelay, every answer with a body waits 40 ms for an acknowledgement
rgw frontends = beast endpoint=127.0.0.1:$port tcp_nodelay=1
rgw relaxed region enforcement = true
CONF
exec 3>&1 >"$dir/out.log" 2>&1
mkdir "$dir/mon" "$dir/osd"
monmaptool --create --addv a "[v2:127.0.0.1:$monitor]" --fsid "$fsid" "$dir/monmap"
ceph-mon -i a --mkfs --monmap "$dir/monmap"
ceph-mon -i a -f & pids+=($!)
timeout 30 ceph osd create
ceph-osd -i 0 --mkfs
ceph-osd -i 0 -f & pids+=($!)
timeout 60 radosgw-admin user create --uid test --display-name test --access-key test --secret testsecret
radosgw -f & pids+=($!)
for _ in $(seq 120); do
  curl -fso /dev/null "http://127.0.0.1:$port" && { echo ready >&3; wait; }
  sleep 0.5
done
cat "$dir"/*.log >&3
exit 1
