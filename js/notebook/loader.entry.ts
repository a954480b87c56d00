// The only script that every widget carries. The bundle itself travels once, in the hub's state.
import { importSource } from "../core/source";
import type { HubMessage, HubModel, WidgetModel } from "./models";
import type { connect } from "./widget.entry";

async function start(hub: HubModel) {
  const early: HubMessage[] = [];
  const keep = (message: HubMessage) => early.push(message);
  hub.on("msg:custom", keep);
  const bundle = await importSource<{ connect: typeof connect }>(hub.get("_script"));
  hub.off("msg:custom", keep);
  return bundle.connect(hub, early);
}

export default {
  async render({ model, el }: { model: WidgetModel; el: HTMLElement }) {
    const find = () => model.widget_manager.get_model(model.get("_hub"));
    const hub = await find().catch(async () => {
      // nbclient ran the cell and opened no hub, or the server's rate limit dropped the hub.
      // The copy is HTML that our Python escaped, and comes from where this script does.
      el.innerHTML = model.get("_copy");
      await new Promise((resolve) => {
        model.on("change:_hub", resolve);
        model.send("hub lost");
      });
      el.replaceChildren();
      return find();
    });
    hub.chatNb ??= start(hub);
    return (await hub.chatNb)(el, model.get("_shows"));
  },
};
