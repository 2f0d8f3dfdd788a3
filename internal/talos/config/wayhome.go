package config

import "errors"

// WithAPIURL returns a config in which only the apiUrl of SideroLinkConfig is replaced.
func WithAPIURL(data []byte, url string) ([]byte, error) {
	ds, err := parseDocuments(data)
	if err != nil {
		return nil, err
	}
	at := ds.index(documentID{apiVersion: apiVersion, kind: "SideroLinkConfig"})
	if at < 0 {
		return nil, errors.New("the config has no SideroLinkConfig document")
	}
	ds[at] = ds[at].with(text(url), "apiUrl")
	return ds.encode(), nil
}

// TimeServers returns the sources of time that a config names, and whether it switches time sync
// off. A source that starts with /dev/ is a PTP device. With none, a machine uses those from DHCP
// or Talos's default. A config that cannot be read names none.
func TimeServers(data []byte) (servers []string, disabled bool) {
	ds, err := parseDocuments(data)
	if err != nil {
		return nil, false
	}
	var sources *value
	if document := ds.get("TimeSyncConfig", ""); document != nil {
		enabled := document.at("enabled")
		disabled = enabled != nil && enabled.equal(boolean(false))
		if sources = document.at("ntp", "servers"); sources == nil {
			sources = document.at("ptp", "devices")
		}
	} else if at := ds.index(documentID{}); at >= 0 {
		section := ds[at].at("machine", "time")
		sources, disabled = section.at("servers"), section.at("disabled").isTrue()
	}
	for _, source := range sources.elements() {
		servers = append(servers, source.str())
	}
	return servers, disabled
}
