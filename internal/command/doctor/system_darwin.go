package doctor

import "syscall"

// systemVersion matters on a Mac, where the system compiles the kernels.
func systemVersion() string {
	version, err := syscall.Sysctl("kern.osproductversion")
	if err != nil {
		return ""
	}
	return "macOS " + version
}
