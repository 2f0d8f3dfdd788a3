// Package proxy stands between machines and those who may not reach them directly: it
// forwards users' Talos API calls, signs workers' certificates as trustd, and relays each
// cluster's Kubernetes endpoint to its control planes.
//
// It trusts neither side. A call is forwarded only if it is listed here, with none of the
// caller's metadata, and its replies are masked; a machine gets only what belongs to the
// cluster that its source address is a member of. Who a caller is, and which machines a
// name or a cluster stands for, is left to the interfaces that this package is given.
package proxy
