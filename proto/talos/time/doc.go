// Package time holds the wire types with which a Talos machine names and queries its time servers.
package time

// The resource that lists the time servers in use, in the network namespace.
const (
	TypeTimeServerStatus = "TimeServerStatuses.net.talos.dev"
	IDTimeServers        = "timeservers"
)
