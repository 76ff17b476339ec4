import { DOMParser, type Element, onErrorStopParsing, XMLSerializer } from "@xmldom/xmldom";
import { SteadyError } from "../../errors";

// Definitions are edited as documents and never built from strings, so users' text stays text.

export type { Element };
type Attributes = Record<string, string | number | undefined>;

export function parseXml(xml: string): Element {
  try {
    // The default also turns U+2028 and its kin into line feeds, which is XML 1.1's rule and not libvirt's.
    const options = {
      onError: onErrorStopParsing,
      locator: false,
      normalizeLineEndings: (source: string): string => source,
    };
    return new DOMParser(options).parseFromString(xml, "text/xml").documentElement!;
  } catch {
    throw new SteadyError("refused", "That is not well-formed XML with one root element.");
  }
}

export function serialise(element: Element): string {
  return new XMLSerializer().serializeToString(element);
}

export function childrenOf(parent: Element | undefined): Element[] {
  const found: Element[] = [];
  for (let node = parent?.firstChild; node; node = node.nextSibling)
    if (node.nodeType === node.ELEMENT_NODE) found.push(node as Element);
  return found;
}

/** The elements at a path of tag names, such as "devices/disk". */
export function all(root: Element | undefined, path: string): Element[] {
  const step = (parents: Element[], tag: string): Element[] => {
    const found: Element[] = [];
    for (const parent of parents) for (const child of childrenOf(parent)) if (child.tagName === tag) found.push(child);
    return found;
  };
  return path.split("/").reduce(step, root ? [root] : []);
}

export function first(root: Element | undefined, path: string): Element | undefined {
  return all(root, path)[0];
}

/** The text at a path, or with "@name" at its end, that attribute. */
export function read(root: Element | undefined, path: string): string | undefined {
  const [tags, attribute] = path.split("@");
  const element = tags ? first(root, tags) : root;
  return (attribute ? element?.getAttribute(attribute) : element?.textContent) ?? undefined;
}

export function set(element: Element, attributes: Attributes, content?: string | number): Element {
  for (const [name, value] of Object.entries(attributes)) {
    if (value === undefined) element.removeAttribute(name);
    else element.setAttribute(name, String(value));
  }
  if (content !== undefined) element.textContent = String(content);
  return element;
}

export function add(parent: Element, tag: string, attributes: Attributes = {}, content?: string | number): Element {
  return set(parent.appendChild(parent.ownerDocument!.createElement(tag)) as Element, attributes, content);
}

export function adopt(parent: Element, foreign: Element): Element {
  return parent.appendChild(parent.ownerDocument!.importNode(foreign, true)) as Element;
}

/** The first element at a path, made if there is none. */
export function ensure(root: Element, path: string): Element {
  return path.split("/").reduce((parent, tag) => first(parent, tag) ?? add(parent, tag), root);
}

export function remove(...elements: (Element | undefined)[]): void {
  for (const element of elements) element?.parentNode?.removeChild(element);
}
