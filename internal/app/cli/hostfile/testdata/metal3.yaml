apiVersion: metal3.io/v1alpha1
kind: BareMetalHost
metadata:
  name: worker-01
  namespace: metal3
  labels:
    rack: r1
spec:
  online: true
  architecture: x86_64
  bootMACAddress: "3c:ec:ef:10:20:01"
  bmc:
    address: redfish-virtualmedia://10.0.0.11/redfish/v1/Systems/1
    credentialsName: worker-01-bmc
    disableCertificateVerification: true
  rootDeviceHints:
    deviceName: /dev/sda
    wwn: "0x5000C500A1B2C3D4"
    minSizeGigabytes: 200
    rotational: false
  raid:
    hardwareRAIDVolumes: []
---
apiVersion: v1
kind: Secret
metadata:
  name: worker-01-bmc
  namespace: metal3
type: Opaque
data:
  username: YWRtaW4=
  password: czNjcmV0Cg==
