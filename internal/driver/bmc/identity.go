package bmc

import (
	"fmt"
	"net"
	"slices"
	"strings"
	"unicode"

	"github.com/google/uuid"
)

// Identity is what a BMC says that its host is. Any field may be empty.
type Identity struct {
	UUID, Serial string
	MACs         []string
}

// swapFields changes between the usual byte order and that of SMBIOS.
func swapFields(id uuid.UUID) uuid.UUID {
	slices.Reverse(id[0:4])
	slices.Reverse(id[4:6])
	slices.Reverse(id[6:8])
	return id
}

// canonicalMAC returns the lower-case form with colons, or nothing for what is no Ethernet address.
func canonicalMAC(text string) string {
	mac, err := net.ParseMAC(strings.TrimSpace(text))
	if err != nil || len(mac) != 6 || [6]byte(mac) == [6]byte{} {
		return ""
	}
	return mac.String()
}

// tidy makes what a BMC says short and safe to print.
func tidy(text string) string {
	words := strings.FieldsFunc(text, func(r rune) bool { return unicode.IsSpace(r) || !unicode.IsPrint(r) })
	return fmt.Sprintf("%.300s", strings.Join(words, " "))
}
