package schema

import (
	"math/big"
	"slices"
	"strconv"
	"strings"
)

// These follow RFC 3339, 3986, 5321 and 6570. They leave out rare forms, such as leap seconds and quoted mailboxes.
const (
	leapYear = `(\d\d(0[48]|[2468][048]|[13579][26])|(0[48]|[2468][048]|[13579][26])00)`
	year     = `([1-9]\d\d\d|0[1-9]\d\d|00[1-9]\d|000[1-9])`
	date     = `(` + year + `-((0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)|` + leapYear + `-02-29)`
	minutes  = `([01]\d|2[0-3]):[0-5]\d`
	clock    = minutes + `:[0-5]\d(\.\d+)?([zZ]|[+-]` + minutes + `)`
	hours    = `T(\d+H(\d+M(\d+S)?)?|\d+M(\d+S)?|\d+S)`
	duration = `P((\d+Y(\d+M(\d+D)?)?|\d+M(\d+D)?|\d+D)(` + hours + `)?|` + hours + `|\d+W)`

	hex   = `[0-9a-fA-F]`
	octet = `(25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)`
	ipv4  = octet + `(\.` + octet + `){3}`
	group = `(` + hex + `{1,4}:)`
	last  = hex + `{1,4}`
	low32 = `(` + group + last + `|` + ipv4 + `)`
	ipv6  = `(` + group + `{6}` + low32 + `|::` + group + `{5}` + low32 + `|(` + last + `)?::` + group + `{4}` + low32 +
		`|(` + group + `?` + last + `)?::` + group + `{3}` + low32 + `|(` + group + `{0,2}` + last + `)?::` + group + `{2}` + low32 +
		`|(` + group + `{0,3}` + last + `)?::` + group + low32 + `|(` + group + `{0,4}` + last + `)?::` + low32 +
		`|(` + group + `{0,5}` + last + `)?::` + last + `|(` + group + `{0,6}` + last + `)?::)`

	// A label has no hyphen as both its third and fourth character, which would make it an encoded name.
	alphanumeric = `[a-zA-Z0-9]`
	inner        = `[a-zA-Z0-9-]`
	label        = alphanumeric + `(` + inner + `{0,2}` + alphanumeric + `|` + inner + `(` + alphanumeric + inner + `|-` + alphanumeric + `)` +
		inner + `{0,58}` + alphanumeric + `)?`
	hostname = label + `(\.` + label + `)*`
	atom     = "[a-zA-Z0-9!#$%&'*+/=?^_`{|}~-]+"
	domain   = alphanumeric + `+(-+` + alphanumeric + `+)*`
	email    = atom + `(\.` + atom + `)*@` + domain + `(\.` + domain + `)*`

	escaped   = `%` + hex + hex
	unmarked  = `a-zA-Z0-9._~!$&'()*+,;=\-`
	authority = `//(([:` + unmarked + `]|` + escaped + `)*@)?(\[` + ipv6 + `\]|([` + unmarked + `]|` + escaped + `)*)(:\d*)?`
	inPath    = `([/:@` + unmarked + `]|` + escaped + `)*`
	segment   = `([:@` + unmarked + `]|` + escaped + `)`
	query     = `(\?([?/:@` + unmarked + `]|` + escaped + `)*)?(#([?/:@` + unmarked + `]|` + escaped + `)*)?`
	uri       = `[a-zA-Z][a-zA-Z0-9+.-]*:(` + authority + `(/` + inPath + `)?|/?(` + segment + inPath + `)?)` + query
	relative  = `(` + authority + `(/` + inPath + `)?|/(` + segment + inPath + `)?|(([@` + unmarked + `]|` + escaped + `)+(/` + inPath + `)?)?)` + query
	variable  = `\w+(\.\w+)*(\*|:[1-9]\d{0,3})?`
	template  = `([!#$&(-;=?-\[\]_a-z~]|` + escaped + `|\{[+#./;?&]?` + variable + `(,` + variable + `)*\})*`
	pointer   = `(/([^~/]|~[01])*)*`
	base64    = `([a-zA-Z0-9+/]{4})*([a-zA-Z0-9+/]{2}==|[a-zA-Z0-9+/]{3}=)?`
)

// formats has the strings of each format. An international one gets its ASCII forms.
var formats = map[string]string{
	"date": date, "time": clock, "date-time": date + `[tT]` + clock, "duration": duration,
	"email": email, "idn-email": email, "hostname": hostname, "idn-hostname": hostname, "ipv4": ipv4, "ipv6": ipv6,
	"uri": uri, "iri": uri, "url": uri, "uri-reference": uri + `|` + relative, "iri-reference": uri + `|` + relative, "uri-template": template,
	"uuid":         hex + `{8}(-` + hex + `{4}){3}-` + hex + `{12}`,
	"json-pointer": pointer, "relative-json-pointer": `(0|[1-9]\d*)(#|` + pointer + `)`,
	"byte": base64,

	// pydantic adds these.
	"base64": base64, "base64url": strings.ReplaceAll(base64, "+/", "_-"), "ipvanyaddress": ipv4 + `|` + ipv6,
	"uuid1": uuid("1"), "uuid3": uuid("3"), "uuid4": uuid("4"), "uuid5": uuid("5"), "uuid6": uuid("6"), "uuid7": uuid("7"), "uuid8": uuid("8"),
}

func uuid(version string) string {
	return hex + `{8}-` + hex + `{4}-` + version + hex + `{3}-[89abAB]` + hex + `{3}-` + hex + `{12}`
}

// zodFormats are zod's names for the pattern that it writes beside them.
var zodFormats = strings.Fields("base64 base64url cidrv4 cidrv6 cuid cuid2 e164 emoji ends_with guid includes ksuid lowercase nanoid starts_with ulid uppercase xid")

const maxHostname = 253

func (d *Document) readStringFormat(s *shape, keyword *value) bool {
	name := keyword.text
	switch {
	case name == "password" || name == "binary" || name == "path":
		return false // These allow any string.
	case slices.Contains(zodFormats, name) && keyword.parent.members["pattern"] != nil:
		return false
	case formats[name] == "":
		s.refusal = keyword.fault("cannot be enforced, since %.40q is no format of strings that is known", name)
		return true
	case strings.HasSuffix(name, "hostname"):
		s.most = maxHostname
	}
	if d.formats[name] == nil {
		d.formats[name], s.refusal = readPattern(keyword, "^("+formats[name]+")$")
	}
	s.patterns, s.format = []test[*pattern]{{d.formats[name], true}}, keyword
	return true
}

// readNumberFormat reads OpenAPI's sizes of integers, such as int32.
func readNumberFormat(s *shape, name string) bool {
	signed, isUnsigned := strings.CutPrefix(name, "u")
	size, isInteger := strings.CutPrefix(signed, "int")
	bits, _ := strconv.Atoi(size)
	if !isInteger || bits != 8 && bits != 16 && bits != 32 && bits != 64 {
		return false
	}
	s.low.value = new(big.Rat)
	if !isUnsigned {
		bits--
		s.low.value.SetInt(new(big.Int).Lsh(big.NewInt(-1), uint(bits)))
	}
	s.high = bound{new(big.Rat).SetInt(new(big.Int).Lsh(big.NewInt(1), uint(bits))), true}
	s.divisors = []test[*big.Rat]{{big.NewRat(1, 1), true}}
	return true
}
