// Package proxy forwards users' Talos API calls to machines that they may not reach directly.
//
// It trusts neither side. A call is forwarded only if it is listed here, with none of the
// caller's metadata, and its replies are masked. Who a caller is, and which machines a
// name or a cluster stands for, is left to the interfaces that this package is given.
package proxy
