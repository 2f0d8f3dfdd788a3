// Package version holds Talos and Kubernetes version numbers, and which of them work together.
//
// A version reads the same with or without its leading v. Versions are comparable with ==.
package version

import (
	"cmp"
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"golang.org/x/mod/semver"
)

// Version is a semantic version without build metadata. The zero value means unknown.
type Version struct {
	Major, Minor, Patch int
	// Pre is the pre-release part without its dash, such as "rc.1".
	Pre string
}

// Error is a version that cannot be read or used, and the way out.
type Error struct{ Cause, Fix string }

func (e Error) Error() string { return e.Cause + "; " + e.Fix }

var pattern = regexp.MustCompile(`^[vV]?(\d{1,6})\.(\d{1,6})(?:\.(\d{1,6}))?(?:-([0-9A-Za-z-]+(?:\.[0-9A-Za-z-]+)*))?(?:\+[0-9A-Za-z.-]+)?$`)

// Parse reads a version such as 1.12.6 or v1.14.0-rc.1.
func Parse(text string) (Version, error) {
	text = strings.TrimSpace(text)
	match := pattern.FindStringSubmatch(text)
	if match == nil {
		return Version{}, Error{fmt.Sprintf("%.40q is not a version", text), "write three numbers, such as 1.12.6"}
	}
	if match[3] == "" {
		return Version{}, Error{fmt.Sprintf("version %.40q has no patch number", text), fmt.Sprintf("name a release, such as %s.%s.0", match[1], match[2])}
	}
	number := func(digits string) int {
		n, _ := strconv.Atoi(digits) // the pattern admits six digits at most
		return n
	}
	return Version{Major: number(match[1]), Minor: number(match[2]), Patch: number(match[3]), Pre: match[4]}, nil
}

// MustParse is Parse for constants. It panics on an error.
func MustParse(text string) Version {
	v, err := Parse(text)
	if err != nil {
		panic(err)
	}
	return v
}

// String returns the version without a v, as resources hold it.
func (v Version) String() string {
	text := fmt.Sprintf("%d.%d.%d", v.Major, v.Minor, v.Patch)
	if v.Pre != "" {
		text += "-" + v.Pre
	}
	return text
}

// Tag returns the version with a v, as images are tagged.
func (v Version) Tag() string { return "v" + v.String() }

// IsZero reports whether the version is unknown.
func (v Version) IsZero() bool { return v == Version{} }

// AtLeast reports whether v is of that minor or a later one. Its pre-releases count.
func (v Version) AtLeast(major, minor int) bool {
	return cmp.Or(cmp.Compare(v.Major, major), cmp.Compare(v.Minor, minor)) >= 0
}

// Compare returns -1, 0 or 1 as v is older than, equal to or newer than other.
func (v Version) Compare(other Version) int {
	order := cmp.Or(cmp.Compare(v.Major, other.Major), cmp.Compare(v.Minor, other.Minor), cmp.Compare(v.Patch, other.Patch))
	if order != 0 || v.Pre == other.Pre { // the usual case, with no text to parse
		return order
	}
	return semver.Compare(v.Tag(), other.Tag())
}

// MarshalText writes the version without a v, and the zero value as nothing.
func (v Version) MarshalText() ([]byte, error) {
	if v.IsZero() {
		return []byte{}, nil
	}
	return []byte(v.String()), nil
}

// UnmarshalText reads what Parse reads, and nothing as the zero value.
func (v *Version) UnmarshalText(text []byte) (err error) {
	if len(text) == 0 {
		*v = Version{}
		return nil
	}
	*v, err = Parse(string(text))
	return err
}

// OfImage returns the release that an image's tag names, without a variant such as -slim. It is
// zero if the tag is not a version.
func OfImage(image string) Version {
	name, _, _ := strings.Cut(image, "@")
	v, err := Parse(name[strings.LastIndexByte(name, ':')+1:])
	if err != nil {
		return Version{}
	}
	v.Pre = ""
	return v
}
