package policy

import (
	"fmt"
	"slices"
	"strings"
)

// Role is a level of access. Each includes those before it.
type Role int

// Omni's roles.
const (
	None Role = iota
	InfraProvider
	Reader
	Auditor
	Operator
	Admin
)

var roleNames = []string{"None", "InfraProvider", "Reader", "Auditor", "Operator", "Admin"}

func (r Role) String() string { return roleNames[r] }

// ParseRole reads a role's name in any case.
func ParseRole(name string) (Role, error) {
	at := slices.IndexFunc(roleNames, func(known string) bool { return strings.EqualFold(known, name) })
	if at < 0 {
		return None, fmt.Errorf("there is no role %q; use one of %s", name, strings.Join(roleNames, ", "))
	}
	return Role(at), nil
}

// grantable reads a role that a policy's rule may grant. Any other name gives None.
func grantable(name string) (role Role, ok bool) {
	role, err := ParseRole(name)
	if err != nil || role == InfraProvider || role == Auditor {
		return None, false
	}
	return role, true
}
