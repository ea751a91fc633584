// Find the key in a round hall, and carry it to the vault without treading on the trap. All are seen through rays.
// Only the vault pays, and only with the key. The trap ends the episode, and a whole episode's time costs 1.
// Flags: --areas N (8), --random.
using Unity.MLAgents;
using Unity.MLAgents.Actuators;
using Unity.MLAgents.Sensors;
using UnityEngine;

public class ThiefAgent : Agent
{
    enum Thing { Key, Vault, Trap }

    static readonly bool AtRandom = Player.Flag("--random");
    static readonly float[] RayAngles = { -80, -55, -35, -17, 0, 17, 35, 55, 80 };
    public const int Observations = 9 * 5 + 1;
    const int Things = 3;
    const float HallRadius = 8, Reach = 1.1f, RayWidth = 1.4f, RayRange = 16, Speed = 4, TurnSpeed = 180;

    readonly Vector3[] places = new Vector3[Things];
    bool hasKey;

    static Vector3 Heading(float degrees) => new Vector3(Mathf.Sin(degrees * Mathf.Deg2Rad), 0, Mathf.Cos(degrees * Mathf.Deg2Rad));

    // Each thing lies in its own third of the hall, and the thief starts in the middle.
    public override void OnEpisodeBegin()
    {
        float first = Random.Range(0f, 360f), spacing = Random.value < 0.5f ? 120 : -120;
        for (var thing = 0; thing < Things; thing++)
            places[thing] = Heading(first + spacing * thing + Random.Range(-35f, 35f)) * Random.Range(3.5f, 7f);
        transform.position = Vector3.zero;
        transform.eulerAngles = new Vector3(0, Random.Range(0f, 360f), 0);
        hasKey = false;
    }

    // Each ray gives the first thing that it meets as a one-hot, with a last place for the wall, and then the distance.
    public override void CollectObservations(VectorSensor sensor)
    {
        foreach (var angle in RayAngles)
        {
            Vector3 from = transform.position, direction = Heading(transform.eulerAngles.y + angle);
            var outwards = Vector3.Dot(from, direction);
            var distance = Mathf.Sqrt(Mathf.Max(0, outwards * outwards + HallRadius * HallRadius - Vector3.Dot(from, from))) - outwards;
            var met = Things;
            for (var thing = hasKey ? (int)Thing.Vault : (int)Thing.Key; thing < Things; thing++)
            {
                var ahead = Vector3.Dot(places[thing] - from, direction);
                if (ahead <= 0 || ahead >= distance || Vector3.Distance(from + direction * ahead, places[thing]) > RayWidth) continue;
                distance = ahead;
                met = thing;
            }
            sensor.AddOneHotObservation(met, Things + 1);
            sensor.AddObservation(distance / RayRange);
        }
        sensor.AddObservation(hasKey);
    }

    bool Touches(Thing thing) => Vector3.Distance(transform.position, places[(int)thing]) < Reach;

    // In both branches 0 does nothing, 1 goes forwards or right, and 2 goes backwards or left.
    static int Direction(int choice) => choice == 2 ? -1 : choice;

    public override void OnActionReceived(ActionBuffers actions)
    {
        var dt = Time.fixedDeltaTime;
        transform.Rotate(0, Direction(actions.DiscreteActions[1]) * TurnSpeed * dt, 0);
        var position = transform.position + transform.forward * (Direction(actions.DiscreteActions[0]) * Speed * dt);
        transform.position = position.magnitude > HallRadius ? position.normalized * HallRadius : position;
        AddReward(-1f / MaxStep);
        hasKey |= Touches(Thing.Key);
        if (hasKey && Touches(Thing.Vault)) End("vault", 3);
        else if (Touches(Thing.Trap)) End("trap", -1);
        else if (StepCount == MaxStep) Score.Record(this, "limit");
    }

    void End(string ending, float reward)
    {
        AddReward(reward);
        Score.Record(this, ending);
        EndEpisode();
    }

    // Turn towards the key or the vault, and walk there. The script knows where they are, and ignores the trap.
    public override void Heuristic(in ActionBuffers actionsOut)
    {
        var discrete = actionsOut.DiscreteActions;
        var way = places[(int)(hasKey ? Thing.Vault : Thing.Key)] - transform.position;
        var turn = Mathf.Atan2(Vector3.Dot(way, transform.right), Vector3.Dot(way, transform.forward)) * Mathf.Rad2Deg;
        discrete[0] = AtRandom ? Random.Range(0, 3) : Mathf.Abs(turn) < 40 ? 1 : 0;
        discrete[1] = AtRandom ? Random.Range(0, 3) : turn > 10 ? 1 : turn < -10 ? 2 : 0;
    }
}

static class Scene
{
    public static void Build()
    {
        for (var area = 0; area < Player.Option("--areas", 8); area++)
            Player.AddAgent<ThiefAgent>("Thief", ThiefAgent.Observations, ActionSpec.MakeDiscrete(3, 3), period: 5).MaxStep = 1500;
    }
}
