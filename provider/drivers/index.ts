import { SteadyError } from "../errors";
import type { Connection } from "../spec/connection";
import type { Driver, DriverContext } from "./contract";

/** Loads only the driver in use: their libraries take longer to load than a small preview takes to run. */
export async function openDriver(connection: Connection, _context: DriverContext): Promise<Driver> {
  throw new SteadyError("refused", `There is no driver for ${connection.platform}.`);
}
