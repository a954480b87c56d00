// Reads a JSON list of runs, each a list of events, and prints what @ag-ui/client has against each.
import { text } from "node:stream/consumers";
import { verifyEvents } from "@ag-ui/client";
import { from, lastValueFrom } from "rxjs";

const complaints = [];
for (const events of JSON.parse(await text(process.stdin))) {
  try {
    await lastValueFrom(from(events).pipe(verifyEvents(false)));
  } catch (error) {
    complaints.push(`${error.message}: ${JSON.stringify(events)}`);
  }
}
console.log(JSON.stringify(complaints));
