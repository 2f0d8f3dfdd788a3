package testtool

import "os"

// NoCloudRole in a program's environment keeps its S3 client from asking for an instance's role.
const NoCloudRole = "AWS_EC2_METADATA_DISABLED=true"

// A test may run on a cloud's machine, and must never ask that for credentials. One that wants a
// role names a server of its own.
func init() {
	os.Setenv("AWS_EC2_METADATA_DISABLED", "true")
	for _, name := range []string{"AWS_WEB_IDENTITY_TOKEN_FILE", "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI", "AWS_CONTAINER_CREDENTIALS_FULL_URI"} {
		os.Unsetenv(name)
	}
}
