// Package kube talks to one cluster's Kubernetes API over the link: its health, its Nodes, and
// the manifests and checks that a template declares.
//
// Every call can be repeated. None waits out an obstacle for long: it returns an error that names
// the obstacle, so that the wait can be explained and tried again.
package kube
