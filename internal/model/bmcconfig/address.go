package bmcconfig

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"path"
	"regexp"
	"strconv"
	"strings"
)

// Protocol is how a BMC is spoken to.
type Protocol string

// The protocols.
const (
	Redfish Protocol = "redfish"
	IPMI    Protocol = "ipmi"
)

// Address is where a BMC listens.
type Address struct {
	Protocol Protocol
	// Host always has a port.
	Host string
	// System is the path of a Redfish system, or empty if it is to be looked up.
	System string
	// VirtualMedia says that the host boots from an ISO that the BMC presents, not from the network.
	VirtualMedia bool
	PlainHTTP    bool
	// Operator asks IPMI for the operator's privileges, not the administrator's.
	Operator bool
}

// SystemsPath is where Redfish lists the systems behind a BMC.
const SystemsPath = "/redfish/v1/Systems"

const addressForms = "write redfish://HOST/redfish/v1/Systems/ID, redfish-virtualmedia://HOST/redfish/v1/Systems/ID or ipmi://HOST"

var hostName = regexp.MustCompile(`^([a-z0-9_-]{1,63}\.)*[a-z0-9_-]*[a-z_-][a-z0-9_-]*\.?$`)

// ParseAddress reads the forms that Metal3 takes. An address with no scheme is IPMI.
func ParseAddress(text string) (Address, error) {
	text = strings.TrimSpace(text)
	switch {
	case text == "":
		return Address{}, errors.New("the BMC address is empty; " + addressForms)
	case strings.Contains(text, "@"):
		return Address{}, errors.New("the BMC address holds a user name or password; remove what comes before the @, and give it as credentials")
	}
	address, err := parseAddress(text)
	if err != nil {
		shown, _, _ := strings.Cut(text, "?") // a query might hold a password
		return Address{}, fmt.Errorf("BMC address %.200q: %w", shown, err)
	}
	return address, nil
}

func parseAddress(text string) (Address, error) {
	if ip, err := netip.ParseAddr(text); err == nil && ip.Is6() {
		text = "[" + text + "]"
	}
	if !strings.Contains(text, "://") {
		text = "ipmi://" + text
	}
	u, err := url.Parse(text)
	if err != nil || u.Fragment != "" {
		return Address{}, errors.New("it is not a URL; " + addressForms)
	}
	address, port, err := parseScheme(u.Scheme)
	if err != nil {
		return address, err
	}
	host := strings.ToLower(u.Hostname())
	if ip, err := netip.ParseAddr(u.Hostname()); err == nil && ip.Zone() == "" {
		host = ip.String()
	} else if !hostName.MatchString(host) {
		return address, errors.New("it has no valid host name or IP address; " + addressForms)
	}
	number, err := strconv.ParseUint(cmp.Or(u.Port(), port), 10, 16)
	if err != nil || number == 0 {
		return address, errors.New("the port must be from 1 to 65535")
	}
	address.Host = net.JoinHostPort(host, strconv.FormatUint(number, 10))

	location := path.Clean("/" + u.EscapedPath())
	if address.Protocol == IPMI {
		if location != "/" {
			return address, errors.New("an IPMI address has no path; for Redfish, start it with redfish://")
		}
		switch strings.ToLower(u.RawQuery) {
		case "", "privilegelevel=administrator":
		case "privilegelevel=operator":
			address.Operator = true
		default:
			return address, errors.New("the only options are ?privilegelevel=ADMINISTRATOR and ?privilegelevel=OPERATOR")
		}
		return address, nil
	}
	switch lower := strings.ToLower(location); {
	case u.RawQuery != "":
		return address, errors.New("a Redfish address takes no options; remove the ? and what follows")
	case strings.HasPrefix(lower, "/redfish/v1/systems/"):
		address.System = location
	case lower != "/" && lower != "/redfish" && lower != "/redfish/v1" && lower != "/redfish/v1/systems":
		return address, errors.New("the path must be " + SystemsPath + "/ID, or be left out")
	}
	return address, nil
}

// parseScheme also returns the scheme's usual port.
func parseScheme(scheme string) (Address, string, error) {
	driver, transport, _ := strings.Cut(scheme, "+")
	address := Address{Protocol: Redfish}
	switch driver {
	case "ipmi", "libvirt":
		if transport != "" {
			return address, "", errors.New("IPMI has no +" + transport + "; write ipmi://HOST")
		}
		return Address{Protocol: IPMI}, "623", nil
	case "http", "https":
		transport = scheme
	case "redfish", "idrac-redfish", "ilo5-redfish":
	case "redfish-virtualmedia", "idrac-virtualmedia", "ilo5-virtualmedia":
		address.VirtualMedia = true
	case "redfish-uefihttp":
		return address, "", errors.New("setting a boot URL through the BMC is not supported; write redfish://, which also serves hosts that use UEFI HTTP boot")
	case "idrac", "ilo4", "ilo4-virtualmedia", "ilo5", "irmc", "ibmc":
		return address, "", fmt.Errorf("%s is a vendor's own protocol, and these BMCs also speak Redfish or IPMI; %s", driver, addressForms)
	default:
		return address, "", fmt.Errorf("%.40q is not a known scheme; %s", driver, addressForms)
	}
	switch transport {
	case "", "https":
		return address, "443", nil
	case "http":
		address.PlainHTTP = true
		return address, "80", nil
	}
	return address, "", errors.New("only +http or +https may follow the scheme")
}
