kind: Host
name: r1-01
site: berlin
labels:
  rack: r1
bmc:
  address: redfish://10.0.0.11/redfish/v1/Systems/1
  username: admin
  password: "s3cret, \"quoted\""
  insecure: true
bootMAC: 3c:ec:ef:10:20:01
installDisk: type=nvme
protectedDisks: [S64FNE0R1, S64FNE0R2]
---
kind: Host
name: r1-02
labels:
  rack: r1
bmc:
  address: ipmi://10.0.0.12
  username: ADMIN
  password: "007"
bootMAC: 3c:ec:ef:10:20:02
keepOn: true
