package config

import (
	"regexp"
	"strings"
)

// withheld stands for a secret in text that is handed out as a resource. No real text has it, so a
// write that does can be refused wherever it stands.
const withheld = "<redacted-by-roost>"

// withholder leaves what gives nothing away: the name of a secret, and what is masked already.
var withholder = redactor{mask: func(_, secret string) string {
	if harmless.MatchString(secret) {
		return secret
	}
	return withheld
}}

var harmless = regexp.MustCompile(`^["']?(\*+|\$\{secret\.` + SecretNamePattern + `\})["']?\n?$`)

// Withhold returns YAML, such as a patch, for someone who may not see its secrets. Without any it
// stays as it is, byte for byte. Otherwise it is as from Redact.
func Withhold(data string) string { return withholder.ifSecret(data) }

// WithholdManifests is Withhold for each of a stream of Kubernetes objects.
func WithholdManifests(stream string) string { return withholder.manifests(stream) }

// WithholdText hides the secrets that can be recognised in free text, such as an error.
func WithholdText(s string) string {
	// Most strings of a long list are names and addresses.
	if !strings.ContainsAny(s, `=@"`) && !strings.Contains(s, ": ") && !strings.Contains(s, "-----BEGIN") && !strings.Contains(s, encodedPEMStart) {
		return s
	}
	return withholder.text(s)
}

var ownMask = regexp.MustCompile(`<redacted-(by-roost|\d+)>`)

// HoldsMask reports whether text was copied from what Withhold, Diff or Redact returned. The mask of
// Redact is a common word, so it counts only in the place of a secret.
func HoldsMask(s string) (found bool) {
	if !strings.Contains(s, "<redacted") {
		return false
	}
	if ownMask.MatchString(s) {
		return true
	}
	redactor{mask: func(_, secret string) string {
		found = found || strings.Trim(secret, "\"'\n ") == redacted
		return secret
	}}.config([]byte(s))
	return found
}
