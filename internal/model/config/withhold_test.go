package config

import (
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestWithholdHidesSecretsHoweverTheyAreWritten(t *testing.T) {
	for _, data := range []string{
		secretivePatch,
		"kind: ConfigMap\ndata: {password: s3cret}",
		"password:\n  s3cret",
		"password: the first line\n  s3cret",
		"env:\n- value: s3cret\n  name: DB_PASSWORD",
		`{"env": [{"name": "DB_PASSWORD", "value": "s3cret"}]}`,
		"kind: >-\n  Secret\ndata:\n  a: s3cret",
		"values: '{db: {user: a, password: s3cret}}'",
		"a: b # password: s3cret",
		"a: b\n# kind: Secret\n# data:\n#   a: s3cret\n",
		"script: |\n  run # token: s3cret\n",
		"kind: CustomResourceDefinition\n--- {kind: Secret, data: {a: s3cret}}",
		"innocent: [s3cret",
		"a: 1\r\npassword: s3cret\r\n",
	} {
		for _, shown := range []string{Withhold(data), WithholdManifests(data)} {
			assert.NotContains(t, shown, "s3cret", data)
		}
	}
	assert.True(t, HoldsMask(Withhold(secretivePatch)))
	assert.True(t, HoldsMask(Withhold("innocent: [s3cret")))
}

func TestWithholdKnowsHowProgramsTakeTheirPasswords(t *testing.T) {
	for _, data := range []string{
		"MYSQL_PWD: s3cret",
		"DB_PASSWORD_PROD: s3cret",
		"password2: s3cret",
		"SECRET_KEY_BASE: s3cret",
		"adminPass: s3cret",
		"smtp: {user: a, pass: s3cret}",
		"bindPW: s3cret",
		"passwords: [s3cret]",
		"password: {value: s3cret}",
		"args: [--token, s3cret]",
		"args: [--requirepass, s3cret]",
	} {
		assert.NotContains(t, Withhold(data), "s3cret")
	}
	for _, line := range []string{
		"redis-server --requirepass s3cret --port 1",
		`login --password "two s3cret"`,
		`args: ["--password", "s3cret"]`,
		"requirepass s3cret",
		"auth_pass s3cret",
		"neighbor 10.0.0.1 password s3cret",
		"CREATE USER a WITH PASSWORD 's3cret' CREATEDB;",
		"CREATE USER a IDENTIFIED BY 's3cret';",
		"<server><password>s3cret</password></server>",
		"define('DB_PASSWORD', 's3cret');",
		"'password' => 's3cret',",
		`curl -H "Authorization: Bearer s3cret" https://example.com`,
		"curl -u admin:s3cret https://example.com",
		"mysql -uroot -ps3cret",
		"root:s3cret@tcp(db:3306)/shop",
		"postgres://shop:a/s3cret@db/shop",
		"url: https://hooks.slack.com/services/T0/B0/s3cret",
		"url: https://discord.com/api/webhooks/1/s3cret",
	} {
		assert.NotContains(t, WithholdManifests("kind: ConfigMap\ndata:\n  file: |\n    "+line+"\n"), "s3cret")
	}
	assert.NotContains(t, Withhold("args: [--db-password, 1234]"), "1234")

	const sentence = "the BMC said: its password expired"
	assert.Equal(t, sentence, WithholdText(sentence))
}

func TestWithholdLeavesTextWithoutSecretsAsItIs(t *testing.T) {
	for _, data := range []string{
		"",
		"# Why.\nb:   1\na: [x, y] # and why\n",
		"auth:\n  password: ${secret.registry}\n",
		"kind: Gateway\ncertificateRefs:\n- kind: Secret\n  name: tls\n",
		"passwordFile: /run/db\nPASSWORD_MIN_LENGTH: 8\npassword: {secretKeyRef: {name: db}}\n",
		"args: [--enable-auth, --port, 1]\nbypass: all\n",
		"about: The password of the first user\n",
		"run: docker run --user 1000:1000 oci://registry:5000/app@sha256:00 && mkdir -p /a\n",
	} {
		assert.Equal(t, data, Withhold(data))
		assert.Equal(t, data, WithholdManifests(data))
	}
	const plain = "kind:  Namespace # as it was\n---\n"
	assert.True(t, strings.HasPrefix(WithholdManifests(plain+"{kind: Secret, data: {a: b}}"), plain))
}

func TestHoldsMask(t *testing.T) {
	assert.True(t, HoldsMask(string(Redact([]byte("password: s3cret")))))
	assert.True(t, HoldsMask(`anything: "<redacted-3>"`))
	assert.False(t, HoldsMask(`scrub: {replacement: "<redacted>"}`))
	_, err := ParsePatch("p.yaml", []byte(Withhold("machine: {registries: {config: {r: {tls: {clientIdentity: {key: s3cretAA}}}}}}")))
	assert.ErrorContains(t, err, "holds a masked secret")
}

func TestADiffDoesNotPickTheRightOneOfManyGuesses(t *testing.T) {
	const stored = "env: {TOKEN: hunter2}\nfiles: [{path: /a, content: hunter2}]"
	guesses := func(second string) string {
		return Diff([]byte(stored), []byte("env: {TOKEN: no, A_TOKEN: "+second+"}\nfiles: [{path: /a, content: no}, {path: /a, content: "+second+"}]"))
	}
	require.Equal(t, guesses("wrong"), guesses("hunter2"))

	added := Diff([]byte(stored), []byte(strings.Replace(stored, "[", "[{path: /new, content: other}, ", 1)))
	require.NotRegexp(t, regexp.MustCompile(`(?m)^- `), added, "a secret that only moves down a list has not changed")
}

func FuzzWithhold(f *testing.F) {
	f.Add(secretivePatch)
	f.Fuzz(func(t *testing.T, data string) {
		if strings.Contains(data, "canary") {
			t.Skip()
		}
		data += "\n---\npassword: canary\n"
		require.NotContains(t, Withhold(data)+WithholdManifests(data)+WithholdText(data), "canary")
	})
}
