// Reads the package's public types with the compiler, for the reference and for the snapshot that guards them.
import path from "node:path";
import ts from "typescript";
import { repoDir } from "../paths";

export interface Member {
  name: string;
  optional: boolean;
  type: string;
  doc: string;
}

export interface Export {
  name: string;
  kind: "class" | "function" | "interface" | "type" | "value";
  doc: string;
  /** How it is called or made, or what it stands for. */
  signature?: string;
  members: Member[];
}

const oneLine = (text: string): string => text.replace(/\s+/g, " ").trim();
const isOurs = (node: ts.Node): boolean => !node.getSourceFile().fileName.includes("/node_modules/");

function isPublic(node: ts.Declaration): boolean {
  const hidden = ts.getCombinedModifierFlags(node) & ts.ModifierFlags.NonPublicAccessibilityModifier;
  return isOurs(node) && !hidden && !ts.getJSDocTags(node).some(({ tagName }) => tagName.text === "internal");
}

function kindOf(node: ts.Declaration): Export["kind"] {
  if (ts.isClassDeclaration(node)) return "class";
  if (ts.isFunctionDeclaration(node)) return "function";
  if (ts.isInterfaceDeclaration(node)) return "interface";
  return ts.isTypeAliasDeclaration(node) ? "type" : "value";
}

/** The exports of each entry point, such as "provider/index.ts". */
export function exportsOf(...entries: string[]): Export[][] {
  const files = entries.map((entry) => path.join(repoDir, entry));
  const program = ts.createProgram(files, { strict: true, module: ts.ModuleKind.Node20, types: ["node"] });
  const checker = program.getTypeChecker();
  const docOf = (symbol: ts.Symbol): string =>
    oneLine(ts.displayPartsToString(symbol.getDocumentationComment(checker)));
  const print = (type: ts.Type): string => checker.typeToString(type, undefined, ts.TypeFormatFlags.NoTruncation);

  function member(symbol: ts.Symbol): Member {
    const node = symbol.declarations![0]!;
    const written = (ts.isPropertySignature(node) || ts.isPropertyDeclaration(node)) && node.type?.getText();
    return {
      name: symbol.name,
      optional: Boolean(symbol.flags & ts.SymbolFlags.Optional),
      type: oneLine(written || print(checker.getTypeOfSymbol(symbol))).replaceAll("pulumi.", ""),
      doc: docOf(symbol),
    };
  }

  function describe(exported: ts.Symbol): Export {
    const symbol = exported.flags & ts.SymbolFlags.Alias ? checker.getAliasedSymbol(exported) : exported;
    const node = symbol.declarations![0]!;
    const kind = kindOf(node);
    const value = checker.getTypeOfSymbol(symbol);
    const isValue =
      Boolean(exported.flags & ts.SymbolFlags.Value) || !ts.isTypeOnlyExportDeclaration(exported.declarations![0]!);
    const [callable] = isValue ? [...value.getConstructSignatures(), ...value.getCallSignatures()] : [];
    const shape = kind === "value" ? value : checker.getDeclaredTypeOfSymbol(symbol);
    const properties = kind === "type" || kind === "function" ? [] : shape.getProperties();
    return {
      name: exported.name,
      kind,
      doc: docOf(symbol),
      signature: ts.isTypeAliasDeclaration(node)
        ? oneLine(node.type.getText())
        : callable && checker.signatureToString(callable),
      members: properties.filter(({ declarations = [] }) => declarations.some(isPublic)).map(member),
    };
  }

  return files.map((file) =>
    checker.getExportsOfModule(checker.getSymbolAtLocation(program.getSourceFile(file)!)!).map(describe),
  );
}
