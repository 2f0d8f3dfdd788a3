package bmc

import "github.com/roostmetal/roost/proto/roost"

// ConfigOf returns the settings that a host declares.
func ConfigOf(spec *roost.HostSpec_BMC, bootMAC string) Config {
	return Config{
		Address: spec.GetAddress(), Username: spec.GetUsername(), Password: spec.GetPassword(), BootMAC: bootMAC,
		CertificateSHA256: spec.GetFingerprint(), CA: spec.GetCa(), InsecureSkipVerify: spec.GetInsecure(), LegacyBoot: spec.GetLegacyBoot(),
	}
}
