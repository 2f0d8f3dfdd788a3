groups:
  - name: roost
    rules:
      - alert: RoostIsDown
        expr: (sum(roost_active) or vector(0)) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No Roost replica is active. Clusters run on, but nothing can be changed or reached through Roost.
      - alert: RoostCannotWrite
        expr: roost_store_writable == 0 or increase(roost_store_commit_failures_total[5m]) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Roost cannot write to its store. Check the disk, or the external etcd.
      - alert: RoostMetABug
        expr: increase(roost_panics_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: A bug in Roost cost a request, a cluster or a host. The server's log says which.
      - alert: RoostLostRows
        expr: roost_store_rows_set_aside > 0
        labels: {severity: critical}
        annotations:
          summary: "Roost started without {{ $value }} damaged rows. The server's log gives the way back."
      - alert: RoostBackupIsLate
        expr: time() - roost_backup_timestamp_seconds > 3 * 3600
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Roost's newest backup is over three hours old. `roost backup list` says why.
      - alert: RoostSnapshotIsLate
        expr: roost_snapshots_late > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The etcd snapshots of {{ $value }} clusters are late. `roost get etcdbackupstatus` says why."
      - alert: RoostCertificateExpires
        expr: roost_certificate_expiry_timestamp_seconds - time() < 7 * 86400
        for: 1h
        labels: {severity: critical}
        annotations:
          summary: Roost's certificate ends within a week. After that, a machine that reboots cannot come home.
      - alert: RoostMembersAreOffline
        expr: sum(roost_machines{use="member", state!="online"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} cluster members do not answer."
      - alert: RoostEtcdIsDegraded
        expr: roost_clusters{state="degraded"} > 0
        for: 30m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} clusters have an etcd member down. `roost explain cluster NAME` gives the way out."
      - alert: RoostRolloutStopped
        expr: roost_waits{code=~"install-failed|config-refused|config-reverted|upgrade-failed"} > 0
        labels: {severity: warning}
        annotations:
          summary: "A change failed on {{ $value }} machines ({{ $labels.code }}), and its rollout has stopped."
      - alert: RoostWaitsTooLong
        expr: roost_oldest_wait_seconds{code!="locked"} > 2 * 3600
        labels: {severity: warning}
        annotations:
          summary: "A cluster has waited for over two hours ({{ $labels.code }})."
