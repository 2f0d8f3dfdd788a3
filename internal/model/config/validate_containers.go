package config

import (
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"errors"
	"regexp"
	"slices"
	"strings"

	specs "github.com/opencontainers/runtime-spec/specs-go"
	"go.yaml.in/yaml/v3"
)

func validateRegistryAuth(auth setting) {
	ways := count(setting.set, auth.at("username"), auth.at("auth"), auth.at("identityToken"))
	auth.refuseIf(ways > 1, "has more than one way to log in", "keep one of username with password, auth and identityToken")
}

func validateRegistryTLS(tls setting) {
	d, certificate, key := tls.draft, tls.at("clientIdentity.cert"), tls.at("clientIdentity.key")
	certificate.mustBe("a certificate in PEM", "paste the PEM text as it is, not in base64", func(text string) bool {
		block, _ := pem.Decode([]byte(text))
		if block == nil || d.atLeast(14) { // which looks only at the envelope
			return block != nil && block.Type == "CERTIFICATE"
		}
		_, err := x509.ParseCertificate(block.Bytes)
		return err == nil
	})
	key.mustBe("a private key in PEM that Talos reads", "paste what `openssl pkcs8 -topk8 -nocrypt -in KEY` prints", func(text string) bool {
		block, _ := pem.Decode([]byte(text))
		if block == nil || d.atLeast(13) { // whose reader of keys may take other forms
			return block != nil
		}
		_, err := x509.ParsePKCS8PrivateKey(block.Bytes)
		return err == nil
	})
}

func validateImageVerification(verification setting) {
	for _, rule := range verification.at("rules").items() {
		keyless := rule.at("keyless")
		outcomes := count(setting.isTrue, rule.at("skip"), rule.at("deny")) + count(setting.present, keyless, rule.at("publicKey"))
		rule.refuseIf(outcomes != 1, "has a rule without exactly one of skip, deny, keyless and publicKey", "keep or add one")
		keyless.refuseIf(keyless.present() && !keyless.at("subject").set() && !keyless.at("subjectRegex").set(), "names no signer", "add subject or subjectRegex")
	}
}

// validateRuntimeSpec holds overrides to the types of the OCI runtime specification.
func validateRuntimeSpec(overrides setting) {
	if !overrides.set() {
		return
	}
	var content any
	err := yaml.Unmarshal(documents{overrides.value}.encode(), &content)
	if err == nil {
		var data []byte
		if data, err = json.Marshal(content); err == nil {
			err = json.Unmarshal(data, new(specs.Spec))
		}
	}
	const fix = "follow the OCI runtime specification's config.json"
	if mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		overrides.at(mismatch.Field).refuse("has a value of the wrong type", fix)
	} else if err != nil {
		overrides.refuse("cannot be written as JSON", fix)
	}
}

var capabilityName = regexp.MustCompile(`^[A-Z_]+$`)

func validateContainer(container setting) {
	for _, variable := range container.at("environment").items() {
		variable.refuseIf(variable.readable() && !strings.Contains(variable.text(), "="), "has an item with no =", "write it as NAME=value")
	}

	var destinations []setting
	for _, mount := range container.at("mounts").items() {
		mount.refuseIf(len(mount.keys()) != 1, "has an item without exactly one of userVolume, tmpfs and hostPath", "keep or add one")
		for _, sort := range mount.keys() {
			options := mount.key(sort).at("options")
			options.refuseIf(options.lists("ro") && options.lists("rw"), "has both ro and rw", "keep one")
			destinations = append(destinations, mount.key(sort).at("destination"))
		}
	}
	repeats(destinations, setting.text, func(later, _ setting) { later.refuse("is that of an earlier mount", "mount it elsewhere") })

	added, dropped := container.at("security.capabilities.add"), container.at("security.capabilities.drop")
	added.refuseIf(added.lists("ALL"), "cannot have ALL", "use profile: privileged")
	for _, capability := range slices.Concat(added.items(), dropped.items()) {
		capability.require()
		capability.mustBe("capitals without CAP_", "write it as NET_ADMIN", func(name string) bool {
			return capabilityName.MatchString(name) && !strings.HasPrefix(name, "CAP_")
		})
	}
	repeats(slices.Concat(added.items(), dropped.items()), setting.text, func(later, first setting) {
		later.refuseIf(later.path != first.path, "has a capability that is also added", "keep it in one list")
	})
}

// lists reports whether a list has an item with that text.
func (s setting) lists(text string) bool {
	return slices.ContainsFunc(s.items(), func(item setting) bool { return item.text() == text })
}

// validateContainerOrder refuses containers that wait for one that is absent, or for each other.
func (d *draft) validateContainerOrder() {
	containers := d.documentsOf("ContainerConfig")
	awaited := map[string][]setting{}
	for _, container := range containers {
		awaited[container.id.name] = container.at("dependsOn.containers").items()
	}
	visiting, visited := map[string]bool{}, map[string]bool{}
	var visit func(name string)
	visit = func(name string) {
		visiting[name], visited[name] = true, true
		for _, other := range awaited[name] {
			switch _, exists := awaited[other.text()]; {
			case !exists:
				other.refuse("names a container that this config does not have", "add its ContainerConfig, or remove the name")
			case visiting[other.text()]:
				other.refuse("makes a container wait for itself", "break the circle")
			case !visited[other.text()]:
				visit(other.text())
			}
		}
		visiting[name] = false
	}
	for _, container := range containers {
		if !visited[container.id.name] {
			visit(container.id.name)
		}
	}
}
