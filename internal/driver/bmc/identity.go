package bmc

import (
	"fmt"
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

// tidy makes what a BMC says short and safe to print.
func tidy(text string) string {
	words := strings.FieldsFunc(text, func(r rune) bool { return unicode.IsSpace(r) || !unicode.IsPrint(r) })
	return fmt.Sprintf("%.300s", strings.Join(words, " "))
}
