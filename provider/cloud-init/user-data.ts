import {
  type Document,
  type ErrorCode,
  isMap,
  isScalar,
  LineCounter,
  parseDocument,
  visit,
  type YAMLError,
} from "yaml";

const CLOUD_CONFIG_HEADER = /^\s*#cloud-config[^\S\n]*(\n|$)/i;

/**
 * Faults that cloud-init's own YAML reader refuses too. Ours is stricter in other ways, such as how far the next line
 * of a quoted string must be indented. The library's messages quote the text, which is secret, so these replace them.
 */
const FAULTS: Partial<Record<ErrorCode, string>> = {
  TAB_AS_INDENT: "is indented with a tab: use spaces",
  BLOCK_AS_IMPLICIT_KEY: 'is not valid YAML: check its indentation, and put quotes around a value that holds ": "',
  MULTILINE_IMPLICIT_KEY: "is not valid YAML: check its indentation, and that a colon and a space follow its key",
  BAD_DQ_ESCAPE: "has a backslash that YAML can't read in double quotes: use single quotes",
  BAD_SCALAR_START: "has a value that YAML can't read without quotes",
  MULTIPLE_DOCS: "begins a second YAML document, and cloud-init reads only one",
};

/** A no-break space where YAML needs a plain one: in the indent, after a dash, or beside a key's colon. */
const MISPLACED_SPACE = /^ *(?:-|[\w.-]+:)?[\u00a0\u2007\u202f]|^[\w.-]+[\u00a0\u2007\u202f]$/m;

interface Fault {
  offset: number;
  message: string;
}

/** Why cloud-init would drop this user-data, if it is cloud-config and that is certain. Other kinds are not judged. */
export function cloudConfigFault(text: string): string | undefined {
  return CLOUD_CONFIG_HEADER.test(text) ? yamlFault(text) : undefined;
}

/** Why cloud-init can't read this as a YAML map, if that is certain. */
export function yamlFault(text: string): string | undefined {
  const lineCounter = new LineCounter();
  const document = parseDocument(text, { version: "1.1", uniqueKeys: false, prettyErrors: false, lineCounter });
  const fault = misplacedSpace(document, text) ?? syntaxFault(document.errors) ?? wrongRoot(document);
  return fault && `line ${lineCounter.linePos(fault.offset).line} ${fault.message}`;
}

/** YAML takes such a space for a letter, so the line becomes part of a string and may not be an error at all. */
function misplacedSpace(document: Document, text: string): Fault | undefined {
  let fault: Fault | undefined;
  visit(document, {
    Scalar(_key, { type, range }) {
      const match = type === "PLAIN" && range && MISPLACED_SPACE.exec(text.slice(range[0], range[1]));
      if (!match) return undefined;
      fault = { offset: range[0] + match.index, message: "has a no-break space where YAML needs a plain one" };
      return visit.BREAK;
    },
  });
  return fault;
}

/** Only the first error counts, because the later ones may follow from it. */
function syntaxFault(errors: YAMLError[]): Fault | undefined {
  const [first] = errors;
  if (!first) return undefined;
  const misaligned = first.code === "BAD_INDENT" && first.message.includes("same column");
  const message = misaligned ? "is not indented like the lines beside it" : FAULTS[first.code];
  return message === undefined ? undefined : { offset: first.pos[0], message };
}

function wrongRoot({ contents, errors }: Document): Fault | undefined {
  const empty = contents === null || (isScalar(contents) && contents.value === null);
  if (empty || isMap(contents) || errors.length > 0) return undefined;
  return { offset: contents.range?.[0] ?? 0, message: 'must be of the form "key: value"' };
}
