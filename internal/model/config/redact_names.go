package config

import (
	"slices"
	"strings"
)

var secretEndings = []string{
	"token", "secret", "_pass", "-pass", ".pass", "requirepass", "pwd", "bindpw", "rootpw",
	"auth", "authorization", "credential", "credentials",
	"privatekey", "presharedkey", "secretkey", "accesskey", "apikey", "authkey", "_key", "-key", "key-data", "key_base",
	"talos.config.inline", "talos.config.early", // whole documents on the kernel command line
}

// isSecretName reports whether a key, a variable or a flag of this name holds a secret.
func isSecretName(name string) bool {
	lower := strings.ToLower(name)
	return lower == "pass" || strings.HasSuffix(name, "Pass") || endsInAny(lower, secretEndings) || namesPassword(name)
}

// aboutPassword ends the names that say where a password is, or what it must be like.
var aboutPassword = []string{"file", "path", "ref", "name", "key", "length", "policy", "enabled", "url"}

// namesPassword also finds the word inside a name, as in DB_PASSWORD_PROD.
func namesPassword(name string) bool {
	name = strings.ToLower(name[strings.LastIndexAny(name, " \t&?;,")+1:])
	return containsAny(name, []string{"password", "passwd", "passphrase"}) && !endsInAny(name, aboutPassword)
}

func endsInAny(s string, endings []string) bool {
	return slices.ContainsFunc(endings, func(ending string) bool { return strings.HasSuffix(s, ending) })
}

func containsAny(s string, parts []string) bool {
	return slices.ContainsFunc(parts, func(part string) bool { return strings.Contains(s, part) })
}
