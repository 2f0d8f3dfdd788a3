// Package edges tests that templates, Terraform, the operator, the web and import agree: on what
// they store for a cluster, and on what they say about it.
package edges
