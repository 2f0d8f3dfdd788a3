// Package talos talks to one Talos machine over the link.
//
// A Node is exactly one connection, and so belongs to one boot and one mode of the machine: when
// it breaks it stays broken. What a machine says is bounded in size before it is kept.
package talos
