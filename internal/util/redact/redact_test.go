package redact_test

import (
	"bytes"
	"encoding/json"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/encoding/protowire"
	"pgregory.net/rapid"

	"github.com/roostmetal/roost/internal/testkit/testtool"
	"github.com/roostmetal/roost/internal/util/redact"
)

func init() { testtool.SeedRapid() }

const uniqueToken = redact.UniqueTokenPrefix + "0123456789abcdef0123456789abcdef"

var maskedToken = redact.UniqueTokenPrefix + strings.Repeat("*", 32)

const schematic = "376567988ad370138ad8b2698212367b8edcb69b5fd68c80be1f2ec7d603b4ba"

var maskedSchematic = schematic[:12] + strings.Repeat("*", 52)

var examples = map[string]string{
	"factory/metal-installer/" + schematic + ":v1.12.6": "factory/metal-installer/" + maskedSchematic + ":v1.12.6",
	schematic:                        maskedSchematic,
	"pause@sha256:" + schematic:      "pause@sha256:" + schematic,
	"wwid: nvme." + schematic + "00": "wwid: nvme." + schematic + "00",
	"siderolink.api=https://r:8443?jointoken=s3cret&grpc_tunnel=true": "siderolink.api=https://r:8443?jointoken=******&grpc_tunnel=true",
	`{"msg":"?JoinToken=a%2Bb\u0026x=1\n"}`:                           `{"msg":"?JoinToken=*****\u0026x=1\n"}`,
	"url: 'grpc://r?jointoken=abc'":                                   "url: 'grpc://r?jointoken=***'",
	"next=%3Fjointoken%3Dabc quiet":                                   "next=%3Fjointoken%3D*** quiet",
	"talos.environment=https_proxy=http://bob:p@s:s@proxy:3128/ ro":   "talos.environment=https_proxy=http://bob:*****@proxy:3128/ ro",
	"HTTPS_PROXY=bob:pass@proxy:3128":                                 "HTTPS_PROXY=bob:****@proxy:3128",
	"http://a:80,socks5://u:pw@b":                                     "http://a:80,socks5://u:**@b",
	"talos.config.early=KLUv/QBY+A== ro":                              "talos.config.early=************ ro",
	"value: " + uniqueToken + "abc":                                   "value: " + maskedToken + "abc",
	"cut short " + redact.UniqueTokenPrefix + "0123":                  "cut short " + redact.UniqueTokenPrefix + "****",
	"https://[fd00::1]:6443/x@y ssh://git@host:22 a:b@c jointoken=":   "https://[fd00::1]:6443/x@y ssh://git@host:22 a:b@c jointoken=",
	"pulling https://ghcr.io:443/talos@sha256:abc":                    "pulling https://ghcr.io:443/talos@sha256:abc",
}

func TestString(t *testing.T) {
	for text, want := range examples {
		assert.Equal(t, want, redact.String(redact.Everything, text))
	}
}

func TestAdminsSeeAllButUniqueTokens(t *testing.T) {
	const visible = "?jointoken=abc http://u:p@h " + schematic + " "
	assert.Equal(t, visible+maskedToken, redact.String(redact.UniqueTokens, visible+uniqueToken))
}

func TestHashesThatPeopleWroteStay(t *testing.T) {
	assert.Equal(t, schematic+" ?jointoken=*", redact.String(redact.Credentials, schematic+" ?jointoken=a"))
}

func field(number protowire.Number, content ...[]byte) []byte {
	return protowire.AppendBytes(protowire.AppendTag(nil, number, protowire.BytesType), bytes.Join(content, nil))
}

// Field 6 has the tag '2', and these lengths are letters, so the text seems to go on.
func TestBytesStopsAtTheEndOfAField(t *testing.T) {
	neighbour := field(6, []byte("@"+strings.Repeat("a", 96)))
	for text, want := range map[string]string{
		"?jointoken=abc":                "?jointoken=***",
		"http://host:80":                "http://host:80",
		schematic:                       maskedSchematic,
		strings.Repeat("0", 64):         strings.Repeat("0", 12) + strings.Repeat("*", 52), // also a well-formed message
		redact.UniqueTokenPrefix + "01": redact.UniqueTokenPrefix + "**",
	} {
		message := func(text string) []byte { return field(1, field(2, field(5, []byte(text)), neighbour), neighbour) }
		assert.Equal(t, message(want), redact.Bytes(redact.Everything, message(text)), text)
	}
}

// 'j' is a tag and 'o' a length of 111, so this string is also a well-formed message.
func TestBytesSeesThroughTextThatParsesAsAMessage(t *testing.T) {
	message := func(fill string) []byte { return field(1, []byte("jointoken="+strings.Repeat(fill, 103))) }
	assert.Equal(t, message("*"), redact.Bytes(redact.Everything, message("x")))
}

func TestBytesMasksEachStringAsTextWould(t *testing.T) {
	words := rapid.SampledFrom([]string{"jointoken=", "http://", "u:", "pw@", "host", ":80", " ", "&", uniqueToken, schematic, strings.Repeat("x", 40)})
	var message func(t *rapid.T, depth int) (plain, masked []byte)
	message = func(t *rapid.T, depth int) (plain, masked []byte) {
		for range rapid.IntRange(1, 4).Draw(t, "fields") {
			number := protowire.Number(rapid.IntRange(1, 20).Draw(t, "number"))
			text := []byte("talos " + strings.Join(rapid.SliceOfN(words, 0, 6).Draw(t, "words"), ""))
			maskedText := redact.Text(redact.Everything, text)
			if depth < 3 && rapid.Bool().Draw(t, "nested") {
				text, maskedText = message(t, depth+1)
			}
			plain, masked = append(plain, field(number, text)...), append(masked, field(number, maskedText)...)
		}
		return plain, masked
	}
	rapid.Check(t, func(t *rapid.T) {
		plain, masked := message(t, 0)
		require.Equal(t, masked, redact.Bytes(redact.Everything, plain))
	})
}

func TestStreamHoldsBackOnlyAPossiblePassword(t *testing.T) {
	stream := redact.NewStream(redact.Everything)
	for _, step := range [][2]string{
		{"no newline join", "no newline join"},
		{"token=ab", "token=**"},
		{"c http://u:p", "* http://u:"},
		{"w@h:80\n", "**@h:80\n"},
		{"http://h:80", "http://h:"},
	} {
		assert.Equal(t, step[1], string(stream.Next([]byte(step[0]))))
	}
	assert.Equal(t, "80", string(stream.Flush()))
}

func FuzzStream(f *testing.F) {
	for text := range examples {
		f.Add([]byte(text), uint8(0))
		f.Add([]byte(text), uint8(6))
	}
	f.Fuzz(func(t *testing.T, text []byte, size uint8) {
		text = text[:min(len(text), 4096)]
		stream := redact.NewStream(redact.Everything)
		var streamed []byte
		for rest := text; len(rest) > 0; {
			n := min(len(rest), int(size)+1)
			streamed, rest = append(streamed, stream.Next(rest[:n])...), rest[n:]
		}
		require.Equal(t, string(redact.Text(redact.Everything, text)), string(append(streamed, stream.Flush()...)))
	})
}

func FuzzTextKeepsJSONValid(f *testing.F) {
	for text := range examples {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		line, err := json.Marshal(text + uniqueToken)
		require.NoError(t, err)
		masked := redact.Text(redact.Everything, line)
		require.True(t, json.Valid(masked), "%s", masked)
		require.NotContains(t, string(masked), uniqueToken)
	})
}

func FuzzBytes(f *testing.F) {
	for text := range examples {
		f.Add([]byte(text))
		f.Add(field(2, field(1, []byte(text))))
	}
	f.Fuzz(func(t *testing.T, content []byte) {
		neighbour := field(6, bytes.Repeat([]byte("a"), 97))
		message := append(field(1, content), neighbour...)
		original := bytes.Clone(message)
		masked := redact.Bytes(redact.Everything, message)

		require.Equal(t, original, message, "the input is left alone")
		require.Len(t, masked, len(message))
		header := len(message) - len(neighbour) - len(content)
		for i, c := range masked {
			inContent := i >= header && i < header+len(content)
			require.True(t, c == message[i] || c == '*' && inContent, "byte %d", i)
		}
	})
}
