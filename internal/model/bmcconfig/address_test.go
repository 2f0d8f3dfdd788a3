package bmcconfig

import (
	"fmt"
	"net"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

var addresses = map[string]Address{
	"10.0.0.1":                               {Protocol: IPMI, Host: "10.0.0.1:623"},
	"  BMC-1.example.com:6230\r\n  ":         {Protocol: IPMI, Host: "bmc-1.example.com:6230"},
	"fd00::1":                                {Protocol: IPMI, Host: "[fd00::1]:623"},
	"[FD00:0::1]:6230":                       {Protocol: IPMI, Host: "[fd00::1]:6230"},
	"ipmi://bmc/":                            {Protocol: IPMI, Host: "bmc:623"},
	"libvirt://10.0.0.1:6233/":               {Protocol: IPMI, Host: "10.0.0.1:6233"},
	"ipmi://bmc:623?privilegelevel=OPERATOR": {Protocol: IPMI, Host: "bmc:623", Operator: true},

	"redfish://bmc":           {Protocol: Redfish, Host: "bmc:443"},
	"https://bmc/redfish/v1/": {Protocol: Redfish, Host: "bmc:443"},
	"http://bmc":              {Protocol: Redfish, Host: "bmc:80", PlainHTTP: true},
	"Redfish://bmc:8443/redfish/v1/Systems/1/":   {Protocol: Redfish, Host: "bmc:8443", System: "/redfish/v1/Systems/1"},
	"redfish+http://bmc/redfish/v1/Systems/a":    {Protocol: Redfish, Host: "bmc:80", System: "/redfish/v1/Systems/a", PlainHTTP: true},
	"ilo5-redfish://[fd00::1]/redfish/v1":        {Protocol: Redfish, Host: "[fd00::1]:443"},
	"idrac-redfish+https://bmc":                  {Protocol: Redfish, Host: "bmc:443"},
	"redfish-virtualmedia+http://bmc:8000":       {Protocol: Redfish, Host: "bmc:8000", VirtualMedia: true, PlainHTTP: true},
	"ilo5-virtualmedia://bmc/redfish/v1/Systems": {Protocol: Redfish, Host: "bmc:443", VirtualMedia: true},

	"idrac-virtualmedia://bmc/redfish/v1/Systems/System.Embedded.1": {
		Protocol: Redfish, Host: "bmc:443", System: "/redfish/v1/Systems/System.Embedded.1", VirtualMedia: true,
	},
}

func TestAddresses(t *testing.T) {
	for text, want := range addresses {
		got, err := ParseAddress(text)
		require.NoError(t, err, text)
		require.Equal(t, want, got, text)
	}
}

func TestMistakesInAConfigAreNamed(t *testing.T) {
	pin := strings.Repeat("ab", 32)
	for config, want := range map[Config]string{
		{}:                                     "is empty",
		{Address: "redfish://root:sesame@bmc"}: "holds a user name or password",
		{Address: "root:sesame@bmc"}:           "holds a user name or password",
		{Address: "redfish://bmc?pw=sesame"}:   "takes no options",
		{Address: "ipmi://bmc?pw=sesame"}:      "the only options",
		{Address: "bmc/redfish/v1/Systems/1"}:  "start it with redfish://",
		{Address: "redfish://bmc/Systems/1"}:   "the path must be",
		{Address: "redfish:///redfish/v1"}:     "no valid host",
		{Address: "10.0.0.256"}:                "no valid host",
		{Address: "10.0.0"}:                    "no valid host",
		{Address: "bmc:70000"}:                 "the port",
		{Address: "my bmc"}:                    "not a URL",
		{Address: "redfsh://bmc"}:              "not a known scheme",
		{Address: "redfish+ftp://bmc"}:         "only +http",
		{Address: "ipmi+http://bmc"}:           "IPMI has no +http",
		{Address: "idrac://bmc"}:               "vendor's own protocol",
		{Address: "redfish-uefihttp://bmc"}:    "write redfish://",

		{Address: "bmc", BootMAC: "3c:ec"}:                                           "not a MAC address",
		{Address: "bmc", Password: "sesame-sesame-sesame!"}:                          "at most 20 bytes",
		{Address: "bmc", Username: "sesame-sesame-sesame"}:                           "at most 16 bytes",
		{Address: "bmc", CertificateSHA256: pin}:                                     "uses no TLS",
		{Address: "redfish://bmc", CertificateSHA256: pin[:40]}:                      "64 hex digits",
		{Address: "redfish://bmc", CA: "sesame"}:                                     "holds no certificate",
		{Address: "redfish://bmc", CertificateSHA256: pin, InsecureSkipVerify: true}: "only one of",
	} {
		_, err := config.Parse()
		require.ErrorContains(t, err, want, config.Address)
		require.NotContains(t, fmt.Sprintf("%v %+v", err, config), "sesame")
	}
}

func FuzzParseAddress(f *testing.F) {
	for text := range addresses {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		address, err := ParseAddress(text)
		if err != nil {
			return
		}
		_, _, err = net.SplitHostPort(address.Host)
		require.NoError(t, err)
		again, err := ParseAddress(string(address.Protocol) + "://" + address.Host + address.System)
		require.NoError(t, err)
		require.Equal(t, address.Host, again.Host)
	})
}
